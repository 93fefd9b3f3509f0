package sandbox;

import java.util.Set;
import java.util.TreeSet;
import org.apache.hadoop.yarn.server.nodemanager.api.deviceplugin.Device;
import org.apache.hadoop.yarn.server.nodemanager.api.deviceplugin.DevicePlugin;
import org.apache.hadoop.yarn.server.nodemanager.api.deviceplugin.DeviceRegisterRequest;
import org.apache.hadoop.yarn.server.nodemanager.api.deviceplugin.DeviceRuntimeSpec;
import org.apache.hadoop.yarn.server.nodemanager.api.deviceplugin.YarnRuntimeType;

/** Two devices for the pluggable framework. With no device numbers, nothing tries to open them. */
public class SimulatedNpuPlugin implements DevicePlugin {
  @Override
  public DeviceRegisterRequest getRegisterRequestInfo() {
    return DeviceRegisterRequest.Builder.newInstance().setResourceName("example.com/npu").build();
  }

  @Override
  public Set<Device> getDevices() {
    Set<Device> devices = new TreeSet<>();
    for (int id = 0; id < 2; id++) {
      devices.add(
          Device.Builder.newInstance().setId(id).setHealthy(true).setStatus("Simulated").build());
    }
    return devices;
  }

  @Override
  public DeviceRuntimeSpec onDevicesAllocated(Set<Device> devices, YarnRuntimeType runtime) {
    return null;
  }

  @Override
  public void onDevicesReleased(Set<Device> devices) {}
}
