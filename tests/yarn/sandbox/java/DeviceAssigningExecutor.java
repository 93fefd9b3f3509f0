package sandbox;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.yarn.exceptions.ConfigurationException;
import org.apache.hadoop.yarn.server.nodemanager.Context;
import org.apache.hadoop.yarn.server.nodemanager.DefaultContainerExecutor;
import org.apache.hadoop.yarn.server.nodemanager.containermanager.container.Container;
import org.apache.hadoop.yarn.server.nodemanager.containermanager.linux.resources.CGroupsHandler.CGroupController;
import org.apache.hadoop.yarn.server.nodemanager.containermanager.linux.resources.ResourceHandler;
import org.apache.hadoop.yarn.server.nodemanager.containermanager.linux.resources.ResourceHandlerChain;
import org.apache.hadoop.yarn.server.nodemanager.containermanager.linux.resources.ResourceHandlerException;
import org.apache.hadoop.yarn.server.nodemanager.containermanager.linux.resources.ResourceHandlerModule;
import org.apache.hadoop.yarn.server.nodemanager.executor.ContainerStartContext;

/**
 * Runs Hadoop's own device allocators around each container. Otherwise only
 * LinuxContainerExecutor does, which needs a setuid binary and real cgroups.
 */
public class DeviceAssigningExecutor extends DefaultContainerExecutor {
  private ResourceHandlerChain devices;

  @Override
  public void init(Context context) throws IOException {
    super.init(context);
    try {
      devices = ResourceHandlerModule.getConfiguredResourceHandlerChain(getConf(), context);
      devices.bootstrap(getConf());
    } catch (ResourceHandlerException e) {
      throw new IOException(e);
    }
  }

  @Override
  public int launchContainer(ContainerStartContext start)
      throws IOException, ConfigurationException {
    try {
      try {
        assignDevices(start.getContainer());
        return super.launchContainer(start);
      } finally {
        devices.postComplete(start.getContainer().getContainerId());
      }
    } catch (ResourceHandlerException e) {
      throw new IOException(e);
    }
  }

  private void assignDevices(Container container) throws IOException, ResourceHandlerException {
    String cgroup =
        ResourceHandlerModule.getCGroupsHandler()
            .getPathForCGroup(CGroupController.DEVICES, container.getContainerId().toString());
    for (ResourceHandler handler : devices.getResourceHandlerList()) {
      handler.preStart(container);
      // The GPU plugin and the device framework each make this folder and fail if it exists,
      // so a stock node can run only one of them.
      Files.deleteIfExists(Path.of(cgroup));
    }
  }
}
