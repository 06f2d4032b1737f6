"""Labels that come or change after a study has had results."""
