from tests.jobs.api.conftest import api, api_as, folder, job, submit  # noqa: F401
