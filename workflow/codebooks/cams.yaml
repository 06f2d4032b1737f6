# A codebook as a user would write it, for the CAMS corpus (Garg et al., LREC 2022).
columns:
  post: selftext

tasks:
  cause:
    kind: choice
    column: ANNOTATIONS
    answer_prefix: "Cause:"
    labels:
      0: no cause is given
      1: bias or abuse
      2: jobs and careers
      3: medication
      4: relationship
      5: alienation
    prompt: |
      Choose the main cause of the distress that the post describes.
      {definitions}

      Post:
      {post}

  evidence:
    kind: spans
    explains: cause
    column: Interpretations
    separator: ","
    prompt: |
      Copy the shortest spans of the post that name the cause of its writer's distress, one per line. If there is none, write none.

      Post:
      {post}
