from useby.cli import main

main()
