"""The rules for users' arguments that several features share."""
