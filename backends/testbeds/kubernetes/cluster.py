"""Every call to the API server. The Helm chart's Role allows these and no others."""

import json
import os
import ssl
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import urllib3
import yaml
from kubernetes import config
from kubernetes.client import ApiClient, ApiException, AutoscalingV2Api, Configuration, CoreV1Api, CustomObjectsApi

from slotwise.backends.testbeds.kubernetes.options import Options
from slotwise.backends.testbeds.kubernetes.pods import RESOURCES, Key, Pod, Size, read_pod
from slotwise.backends.testbeds.series import TIMEOUT_SECONDS
from slotwise.controller.bridge.testbed import TestbedError
from slotwise.controller.errors import InputError

PAGE_ITEMS = 500


class ApiError(TestbedError):
    """The API server answered, and refused."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered HTTP {status}: {message}")
        self.status = status


@dataclass
class Autoscalers:
    """By the name of their target, whose kind is ignored: an operator's resource often owns a workload of its name."""

    vertical: dict[str, list[Mapping[str, Any]]]
    horizontal: dict[str, list[Mapping[str, Any]]]

    def manager(self, pod: Pod, key: Key) -> str:
        """Who else acts on this resource: VPA, HPA or nobody."""
        vertical = self.vertical.get(pod.workload)
        if any(_vpa_controls(spec, key) for spec in vertical) if vertical else pod.was_sized_by_vpa:
            return "VPA"
        return "HPA" if any(_hpa_watches(spec, key) for spec in self.horizontal.get(pod.workload, [])) else ""


class Cluster:
    def __init__(self, options: Options) -> None:
        self._namespace = options.namespace
        self._configuration = configuration = _configuration(options)
        self._client = ApiClient(configuration)
        self._core = CoreV1Api(self._client)

    def pods(self, selector: str) -> list[Pod]:
        call = partial(self._core.list_namespaced_pod, self._namespace, label_selector=selector)
        return list(filter(None, map(read_pod, self._items(call))))

    def autoscalers(self) -> Autoscalers:
        found = Autoscalers({}, {})
        hpas = AutoscalingV2Api(self._client).list_namespaced_horizontal_pod_autoscaler
        for each in self._items(partial(hpas, self._namespace)):
            found.horizontal.setdefault(each["spec"]["scaleTargetRef"]["name"], []).append(each["spec"])
        custom = CustomObjectsApi(self._client).list_namespaced_custom_object
        try:
            for each in self._items(
                partial(custom, "autoscaling.k8s.io", "v1", self._namespace, "verticalpodautoscalers")
            ):
                if target := each.get("spec", {}).get("targetRef"):
                    found.vertical.setdefault(target["name"], []).append(each["spec"])
        except ApiError as error:
            # VPA is not installed.
            if error.status != 404:
                raise
        return found

    def resize(self, pod: Pod, sizes: Mapping[Key, Size]) -> None:
        call = self._core.patch_namespaced_pod_resize
        kind = "application/strategic-merge-patch+json"
        self._call(call, pod.name, self._namespace, pod.patch(sizes), field_manager="slotwise", _content_type=kind)

    def kubelet_tls(self, authority: os.PathLike[str] | None) -> ssl.SSLContext:
        """A kubelet takes the same credentials as the API server."""
        configuration = self._configuration
        try:
            context = ssl.create_default_context(cafile=authority or configuration.ssl_ca_cert)
            if configuration.cert_file:
                context.load_cert_chain(configuration.cert_file, configuration.key_file)
        except OSError as error:
            raise InputError(f"can't read kubelet_ca, or the kubeconfig's certificates: {error.strerror}") from None
        return context

    def authorization(self) -> str:
        """Ask each time, since a service account's token is renewed."""
        return self._configuration.get_api_key_with_prefix("BearerToken", "authorization") or ""

    def close(self) -> None:
        self._client.close()

    def _items(self, call: Callable[..., Any]) -> Iterator[Mapping[str, Any]]:
        token = None
        while True:
            page = self._call(call, limit=PAGE_ITEMS, _continue=token)
            yield from page["items"]
            if not (token := page["metadata"].get("continue")):
                return

    def _call(self, call: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """As plain JSON: the client's models are slow to build, and refuse what a newer server adds."""
        try:
            reply = json.loads(call(*arguments, _preload_content=False, _request_timeout=TIMEOUT_SECONDS, **named).data)
            if not isinstance(reply, dict) or "metadata" not in reply:
                raise ValueError
            return reply
        except ApiException as error:
            if not error.status:
                raise self._unreachable(error.reason) from None
            try:
                message = str(json.loads(error.body or "")["message"])[:500]
            except (ValueError, KeyError, TypeError):
                message = str(error.reason)
            raise ApiError(error.status, message) from None
        except (urllib3.exceptions.HTTPError, config.ConfigException) as error:
            raise self._unreachable(getattr(error, "reason", error)) from None
        except ValueError:
            raise self._unreachable("what answers there does not speak its API") from None

    def _unreachable(self, reason: object) -> TestbedError:
        return TestbedError(f"can't reach the API server at {self._configuration.host}: {reason}")


def _configuration(options: Options) -> Configuration:
    # The next slot is the retry.
    configuration = Configuration(retries=0)
    file = options.kubeconfig and str(options.kubeconfig.expanduser())
    try:
        if file or options.context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            config.load_kube_config(file, options.context, configuration, persist_config=False)
        else:
            config.load_incluster_config(configuration)
    except (config.ConfigException, OSError) as error:
        raise InputError(f"can't use {file or 'the default kubeconfig, or the service account'}: {error}") from None
    except (yaml.YAMLError, ValueError, TypeError, AttributeError):
        # These errors quote the file, which holds credentials.
        raise InputError(f"{file or 'the default kubeconfig'} is not a kubeconfig") from None
    return configuration


def _vpa_controls(spec: Mapping[str, Any], key: Key) -> bool:
    policies = {each.get("containerName"): each for each in spec.get("resourcePolicy", {}).get("containerPolicies", [])}
    policy = policies.get(key.container, policies.get("*", {}))
    is_off = "Off" in (spec.get("updatePolicy", {}).get("updateMode"), policy.get("mode"))
    return not is_off and key.resource in policy.get("controlledResources", RESOURCES)


def _hpa_watches(spec: Mapping[str, Any], key: Key) -> bool:
    """The API server fills in the default metric, which is CPU."""
    watched = (metric.get("resource") or metric.get("containerResource") or {} for metric in spec.get("metrics", []))
    return any((each.get("name"), each.get("container", key.container)) == key[::-1] for each in watched)
