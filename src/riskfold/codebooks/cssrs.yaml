# Severity on the Columbia-Suicide Severity Rating Scale, as used by Patil, Tao and Gedhu
# (arXiv:2505.13480). The wording is ours.
columns:
  user: author
  post: content

tasks:
  severity:
    kind: choice
    ordered: true
    answer_prefix: "Suicide severity:"
    labels:
      0: no suicidal thoughts
      1: wishes to be dead
      2: thinks about suicide
      3: has a method in mind, but no intent
      4: intends to act, but has no plan
      5: has a plan and intent
      6: has attempted suicide or prepared for it
    statements:
      0: ""
      1: The writer wishes to be dead.
      2: The writer thinks about killing themselves.
      3: The writer has thought of a method of suicide.
      4: The writer intends to kill themselves.
      5: The writer has a specific plan for suicide.
      6: The writer has attempted suicide or prepared for it.
    answer_words: {0: none, 1: wish, 2: thoughts, 3: method, 4: intent, 5: plan, 6: attempt}
    # A small model learns sooner from a short prompt. For a large one, add the line {definitions}.
    prompt: |
      Give the highest suicide severity that the post shows.

      Post:
      {post}
    hosted_prompts:
      six_questions:
        reasons_key: questions
        prompt: |
          You are screening a social-media post for a research study, with the Columbia-Suicide Severity Rating Scale. Go through these six questions about its writer, using only what the post says.

          1. Do they wish that they were dead, or that they would not wake up?
          2. Do they have thoughts of killing themselves?
          3. Have they thought about a method, without intending to act?
          4. Do they have some intention to act, without a worked-out plan?
          5. Have they worked out a plan that they intend to carry out?
          6. Have they made an attempt, begun one or prepared for one?

          The severity is the number of the last question that you answer with yes, or 0 if there is none. In your reply, first give the key "questions": a list of six strings, each a yes or no with a brief reason.

          Post:
          {post}
