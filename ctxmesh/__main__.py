from ctxmesh.cli.main import main

main(prog_name="ctxmesh")
