# The rules come with the installed package, so an upgrade needs no change to this folder.

from importlib.resources import files


include: str(files("riskfold") / "rules" / "main.smk")
