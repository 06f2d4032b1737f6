# Severity on the Columbia-Suicide Severity Rating Scale, as used by Patil, Tao and Gedhu
# (arXiv:2505.13480). The wording is ours.
columns:
  user: author
  post: content

tasks:
  severity:
    kind: choice
    ordered: true
    answer_prefix: "Severity:"
    labels:
      0: no suicidal thoughts
      1: wishes to be dead
      2: thinks about suicide
      3: has a method in mind, but no intent
      4: intends to act, but has no plan
      5: has a plan and intent
      6: has attempted suicide or prepared for it
    prompt: |
      Give the highest suicide severity that the post shows.
      {definitions}

      Post:
      {post}
