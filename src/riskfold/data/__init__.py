"""Reading the files that users bring. A post passes files/, tools/, cells/, corpus/ and splits/ in turn."""
