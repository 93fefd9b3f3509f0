from portal import wsgi
from portal.web.bridge import Bridge

application = Bridge(wsgi.application)
