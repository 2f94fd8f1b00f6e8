from fewseg.cli import main

main()
