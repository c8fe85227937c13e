from samescore._cli import main

main()
