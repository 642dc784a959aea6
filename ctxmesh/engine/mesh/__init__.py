"""This package has the rules of hops and messages between agents. `apps.mesh` and the Sandbox carry them."""
