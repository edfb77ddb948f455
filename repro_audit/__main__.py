from repro_audit.cli.main import main

main()
