from apps.runs.agents import drivers

drivers.register("hosted", drivers.Deferred("apps.runs.hosted.driver.HostedDriver"))
