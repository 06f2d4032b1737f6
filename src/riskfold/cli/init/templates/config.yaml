# Drafted by `riskfold init --from`. docs/data.md has the next steps, and docs/config.md lists every key.
study: {{ name | yaml }}
# The recommended defaults. `paper` follows Feng et al. instead; see docs/systems.md.
preset: strong
codebook: codebook.yaml
{% if settled.mapped %}
labelled:
  file: {{ file | string | yaml }}
  columns: {{ settled.mapped | yaml }}  # without this, riskfold would read other columns
{% else %}
labelled: {{ file | string | yaml }}
{% endif %}
{% if bad_rows %}

data:
  bad_rows: drop  # {{ bad_rows }} unreadable row(s) are left out, and the tables say so
{% endif %}

{% if "validation" in roles.parts %}
# The file's own split replaces cross-validation.
validation:
  column: {{ roles.split_column | yaml }}
  value: {{ roles.parts.validation | yaml }}
  training: {{ roles.parts.training | yaml }}
{% else %}
# Cross-validation. All of a user's posts stay in one fold.
folds:
  count: {{ folds }}
{% endif %}
{% if "test" in roles.parts %}
test:
  column: {{ roles.split_column | yaml }}
  value: {{ roles.parts.test | yaml }}
{% endif %}

# A mix is a set of tasks that one system learns together.
mixes:
  all: {{ settled.tasks | list | yaml }}
{% if labelled_tasks %}
  labels: {{ labelled_tasks | yaml }}
{% endif %}

# `tfidf` and `majority` are baselines. TF-IDF predicts labels, but not evidence.
systems:
{% if labelled_tasks %}
{% if min_users is defined %}
  tfidf: {kind: tfidf, mix: labels, min_users: {{ min_users }}}  # drops rare words, so it can be exported
{% else %}
  tfidf: {kind: tfidf, mix: labels}
{% endif %}
{% endif %}
  majority: {kind: majority, mix: all}
{% if advice.reads %}
  # The probe reads the labels' definitions, so write them in codebook.yaml first.
  probe: {kind: probe, backbone: deberta-large, mix: labels}
{% endif %}

# These models suit a file of this size, but are switched off. To run them, change the list to [].
# Then name the best system under `final`.
not_run: {{ (["deberta-large"] * advice.reads + ["smollm2-135m"] * advice.trains) | yaml }}
backbones:
{% if advice.reads %}
  deberta-large:
    model: MoritzLaurer/deberta-v3-large-zeroshot-v2.0
    revision: cf44676c28ba7312e5c5f8f8d2c22b3e0c9cdae2
    quantisation: none
    dtype: float32
{% endif %}
{% if advice.trains %}
  smollm2-135m:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    # These three lines suit a small model on a CPU. Remove them for a large model on a GPU.
    quantisation: none
    dtype: float32
    gradient_checkpointing: false
grid:
  backbones: [smollm2-135m]
  mixes: [all]
{% endif %}

# For each task, the system that predicts new posts.
final:
{% for task in labelled_tasks or settled.tasks %}
  {{ task | yaml }}: {{ "tfidf" if labelled_tasks else "majority" }}
{% endfor %}

tables:
  # Names the LaTeX commands, such as \rf{{ prefix }}score, so that one paper can use several studies.
  latex_prefix: {{ prefix | yaml }}
