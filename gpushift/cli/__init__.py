"""The command line. A command's module imports NumPy only when it runs, so that help is quick."""
