from viewsphere.cli.main import main

main()
