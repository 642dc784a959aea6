"""Teams and workflows as A2A agents. It stands above the apps because it needs both workflows and conversations."""
