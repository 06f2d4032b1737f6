"""What the columns of a file are likely to hold, for a draft that its user checks. No study reads by it."""
