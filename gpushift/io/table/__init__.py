"""Tables of numbers, as text, workbooks, Arrow files or arrays."""
