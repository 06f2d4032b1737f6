"""A study's config, composed of the settings of the packages below it."""
