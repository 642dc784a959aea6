from ctxmesh_project.cli import main

main(prog_name="ctxmesh")
