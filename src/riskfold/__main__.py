from riskfold.cli.main import main

main()
