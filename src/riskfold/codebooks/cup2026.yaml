# The IEEE BigData 2026 Cup on explainable suicide risk assessment (arXiv:2610.00610).
# Label names, their order and the column names are the organisers'. The wording is ours.
columns:
  row_id: row_id
  user: anon_user_id
  post: post

subscores:
  task1: [risk, evidence]

tasks:
  risk:
    kind: choice
    ordered: true
    weight: 0.4
    column: suicide risk
    submission_column: risk_level
    answer_prefix: "Risk level:"
    labels:
      Indicator: the post does not explicitly mention suicide.
      Ideation: the writer explicitly expresses suicidal thoughts, with no plan.
      Behavior: the writer explicitly expresses suicidal thoughts, together with self-harm or a plan.
      Attempt: the writer reports a suicide attempt, recent or in the past.
    prompt: |
      Read the social-media post and choose the writer's suicide risk level. If several levels apply, choose the one listed last.

      {definitions}

      Post:
      {post}

  evidence:
    kind: spans
    weight: 0.3
    column: evidence for suicide risk level
    preamble_end: "phrases that lead to this assessment:"
    answer_prefix: "Evidence:"
    prompt: |
      Read the social-media post and copy the shortest spans that justify its suicide risk level: words that express suicidal thoughts, self-harm, a plan or an attempt. Copy each span exactly as it is written, one per line. If the post has no such span, write none.

      Post:
      {post}

  factors:
    kind: checklist
    weight: 0.3
    column: factors
    labels:
      # Risk factors
      mental health issues: the writer has an existing mental disorder.
      physical health/characteristic: illness, pain, weight or another bodily problem.
      substance use: uncontrolled use of drugs, alcohol or tobacco.
      hopelessness: the writer feels without hope, trapped or stuck.
      emotion dysregulation: trouble regulating anxiety, anger or another emotion.
      low self-esteem: the writer feels worthless, hates themselves or feels a burden.
      poor school performance: failed tests or bad grades.
      low socio-economic status: unemployment, poverty or homelessness.
      interpersonal violence: violence or assault outside the home.
      prior self-harm or suicidal thought/attempt: self-harm, or a suicidal thought, plan or attempt, in the past.
      poor social support: loneliness, isolation, rejection or neglect.
      interpersonal difficulty: trouble making friends or socialising.
      dysfunctional family: family problems that harm the writer.
      exposure to others' suicide: another person's suicidal thoughts, attempt or death by suicide.
      stressful life event: a hard event that falls short of trauma.
      traumatic experience: an event that overwhelms the writer's ability to cope.
      cognitive deficits: difficulty thinking, remembering or concentrating.
      suicide means (with access): the post mentions a potential means, or access to one.
      sexual orientation related issues: distress tied to the writer's sexual or gender identity.
      # Protective factors
      social support: support from family, a partner, friends or professionals.
      coping strategy: something that the writer does to deal with stress.
      psychological capital: hope, resilience or optimism.
      sense of responsibility: a felt duty to stay alive, for the writer's own sake or for others.
      meaning in life: a purpose, or reasons to live.
    prompt: |
      Read the social-media post and decide which of these risk and protective factors it shows. A post can show any number of them.

      {definitions}

      Post:
      {post}

      Answer Yes or No for each factor, one per line, in this order: {labels}.
