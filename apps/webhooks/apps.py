"""This module has the engine queue webhook deliveries, and workers send and prune them."""

from django.apps import AppConfig


class WebhooksConfig(AppConfig):
    name = "apps.webhooks"

    def ready(self) -> None:
        from apps.core.periodic import PeriodicTask
        from apps.runs.runtime import engine, hooks
        from apps.webhooks import outbox
        from apps.webhooks.models import WebhookDelivery

        def send_webhooks() -> None:
            from apps.webhooks.sending import sender  # only a worker should pay for importing the HTTP client

            sender.run_once()

        engine.env.on_rest = outbox.enqueue
        hooks.periodic_tasks += [PeriodicTask(send_webhooks, 0), PeriodicTask(outbox.prune_deliveries, 600)]
        hooks.erased_with_run.append((WebhookDelivery, "stream_id"))
        hooks.keep_stream.append(WebhookDelivery.objects.filter(due_at__isnull=False))
        hooks.pruned_with_stream.append((WebhookDelivery, "stream_id"))
