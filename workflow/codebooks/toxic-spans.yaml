# The task of Toxic Spans (Pavlopoulos et al., SemEval-2021 Task 5).
columns:
  post: text

tasks:
  toxic:
    kind: spans
    column: spans
    metric: char_f1
    prompt: |
      Copy the shortest spans that make the comment toxic, one per line. If there is none, write none.

      Comment:
      {post}
