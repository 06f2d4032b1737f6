# For `snakemake --software-deployment-method conda`. Snakemake builds the environment from a copy of
# this file in .snakemake/conda/, so the paths below start there.
# torch comes from pip, because conda would pick a CPU build on a login node that has no GPU.
# torch.txt chooses its build. After an edit there, delete .snakemake/conda/ to build the environment anew.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - -r ../../envs/requirements.txt
      - -e ../..
