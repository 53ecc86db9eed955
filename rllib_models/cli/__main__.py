from rllib_models.cli import main

main()
