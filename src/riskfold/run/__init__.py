"""What each job does when it runs."""
