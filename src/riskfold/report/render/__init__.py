"""These modules turn tables and text into HTML, LaTeX, Markdown and CSV."""
