# Empathy in replies to people in distress, after the EPITOME scheme (Sharma et al., EMNLP 2020).
# It has the cup's shape: an ordered level, the evidence for it, and a checklist.
tasks:
  reaction:
    kind: choice
    ordered: true
    metric: macro_f1
    answer_prefix: "Emotion:"
    labels: [none, weak, strong]
    statements:
      none: ""
      weak: The writer offers encouragement or comfort.
      strong: The writer feels sorry, sad or concerned for the other person.
    prompt: |
      How much warmth or concern does the reply express: none, weak (implied) or strong (the writer names their own feeling)?

      Reply:
      {post}

  evidence:
    kind: spans
    explains: reaction
    separator: "|"
    prompt: |
      Copy the spans of the reply that express warmth or concern, one per line, or write none.

      Reply:
      {post}

  empathy:
    kind: checklist
    labels: [warmth, understanding, exploration]
    statements:
      warmth: The writer expresses warmth, compassion or concern.
      understanding: The writer understands how the other person feels.
      exploration: The writer asks about the other person's experience or feelings.
    prompt: |
      Does the reply show warmth, show understanding, or explore by asking?

      Reply:
      {post}
