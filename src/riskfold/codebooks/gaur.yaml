# One risk level for each Reddit user, after Gaur et al. (WWW 2019, doi 10.5281/zenodo.2667859).
# A "post" here is all of a user's posts, as the file prints them. The wording is ours.
columns:
  user: User
  post: Post

tasks:
  risk:
    kind: choice
    ordered: true
    column: Label
    answer_prefix: "Risk level:"
    labels:
      Supportive: the writer supports others, and shows no risk of their own.
      Indicator: the writer mentions risk factors, but no suicidal thoughts of their own.
      Ideation: the writer has suicidal thoughts.
      Behavior: the writer reports self-harm, a plan or preparations.
      Attempt: the writer reports a suicide attempt.
    statements:
      Supportive: The writer gives support or advice to someone else.
      Indicator: The writer has depression, a loss or another hardship.
      Ideation: The writer thinks about killing themselves.
      Behavior: The writer has harmed themselves, or has planned or prepared for suicide.
      Attempt: The writer has attempted suicide.
    prompt: |
      Read these posts by one writer, and choose the highest suicide risk level that they show.
      {definitions}

      Posts:
      {post}
