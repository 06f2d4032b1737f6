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
    statements:
      0: ""
      1: The writer has been abused, bullied or discriminated against.
      2: The writer has trouble with work, money or their studies.
      3: The writer has trouble with their health, medication or drugs.
      4: The writer has trouble with a partner, a friend or their family.
      5: The writer feels alone, or that life is pointless.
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
