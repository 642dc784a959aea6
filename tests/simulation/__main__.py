import os

import django

import tests.support.environment  # noqa: F401 (so that no setting of the developer's changes what a seed does)

os.environ["DJANGO_SETTINGS_MODULE"] = "ctxmesh_project.settings"
django.setup()  # the worker's modules need that, though nothing connects to a server

if __name__ == "__main__":
    from tests.simulation.search import main

    main()
