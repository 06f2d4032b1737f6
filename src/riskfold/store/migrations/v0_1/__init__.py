"""Version 0.1 stored no checksums, and gave some models the wrong tokens or the wrong words to learn."""
