"""Both functions are a few calls of array code on a card, so they have no kernel."""
