from apps.runs.engine import executors
from apps.runs.mesh import deliveries

executors.register(deliveries.EXECUTOR, deliveries.DeliveryExecutor())
