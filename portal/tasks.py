from celery import shared_task
from django.conf import settings

from devices.locks import lock
from portal.demo.fleet import catch_up
from portal.home import Home


@shared_task(name="portal.heartbeat")
def heartbeat(queue: str) -> None:
    Home(settings.HOME).heartbeat(queue).touch()


@shared_task(name="portal.demo")
def demo() -> None:
    with lock("demo", wait=False) as held:
        if held and settings.DEMO:
            catch_up()
