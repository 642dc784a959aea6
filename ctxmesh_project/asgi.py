import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ctxmesh_project.settings")
django.setup(set_prefix=False)

from ctxmesh_project.handler import Handler  # noqa: E402

application = Handler()
