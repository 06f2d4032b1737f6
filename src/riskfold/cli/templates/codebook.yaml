# A draft from the columns of {{ file.name | yaml }}. Check each line that says "guessed".
# TF-IDF reads no prompt. Before you train a language model, write the prompts and define the labels.
columns:
{% for role, (column, reason) in guess.roles.items() %}
  {{ role }}: {{ column | yaml }}  # guessed: {{ reason }}
{% endfor %}
{% if "user" not in guess.roles %}
  # No column seems to name the writer. If one does, name it here, or a writer's posts can be in several folds.
  # user: NAME
{% endif %}

tasks:
{% for name, task in guess.tasks.items() %}
  {{ name | yaml }}:
    kind: {{ task.kind }}  # guessed: {{ task.reason }}
{% if task.column %}
    column: {{ task.column | yaml }}
{% endif %}
{% if task.separator %}
    separator: {{ task.separator | yaml }}  # guessed
{% endif %}
{% if task.metric %}
    metric: {{ task.metric }}  # guessed
{% endif %}
{% if task.kind == "choice" %}
    ordered: {{ task.ordered | lower }}  # guessed: true means that the labels are a scale, lowest first
{% endif %}
{% if task.labels %}
    labels:  # each with its definition
{% for label in task.labels %}
      {{ label | yaml }}: ""
{% endfor %}
{% endif %}
    prompt: |
{% if task.kind == "spans" %}
      Copy the shortest spans of the post that are evidence, one per line. If there is none, write none.
{% elif task.kind == "choice" %}
      Choose the label that fits the post.
      {definitions}
{% else %}
      Say for each label whether it applies to the post.
      {definitions}
{% endif %}

      Post:
      {post}

{% endfor %}
{% if guess.header or guess.has_votes or gaps or multi_hot %}
reading:
{% if guess.has_votes %}
  annotator: majority  # guessed: some posts have several, whom `riskfold agree` compares
{% endif %}
{% if guess.header %}
  header: {{ guess.header | yaml }}  # guessed: the first row is a post
{% endif %}
{% if gaps or multi_hot %}
  codes:
{% for name in multi_hot %}
    # The file does not name these labels. Rename each where it stands: their order is that of the 0s and 1s.
    {{ name | yaml }}: multi-hot
{% endfor %}
{% for name in gaps %}
    {{ name | yaml }}:
{% for cell in guess.tasks[name].gaps %}
      {{ cell | yaml }}: not annotated  # guessed
{% endfor %}
{% endfor %}
{% endif %}

{% endif %}
{% for column, reason in unused.items() %}
# Left out, as guessed: {{ column | yaml }}; {{ reason }}.
{% endfor %}
