# One risk level for each Reddit user, after Gaur et al. (WWW 2019, doi 10.5281/zenodo.2667859).
# The file lists all of a user's posts in one cell, and each is read by itself. The wording is ours.
columns:
  user: User
  post: Post

tasks:
  risk:
    kind: choice
    unit: user
    ordered: true
    column: Label
    metric: balanced_accuracy
    labels:
      Supportive: The writer gives support or advice to someone else.
      Indicator: The writer has depression, a loss or another hardship.
      Ideation: The writer thinks about killing themselves.
      Behavior: The writer has harmed themselves, or has planned or prepared for suicide.
      Attempt: The writer has attempted suicide.
