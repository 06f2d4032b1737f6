"""The Python interface opens a bundle or a results folder. The commands use it too."""
