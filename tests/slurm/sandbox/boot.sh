# Makes new namespaces look like a machine of the lab. Takes the sandbox's folder and its cgroups.
set -eu
folder=$1
shift
umask 022
mount --make-rprivate /
mount -t proc proc /proc
hostname head
ip link set lo up
ip address add 127.0.0.2/8 dev lo # With no address but 127.0.0.1, Slurm resolves no name.

# /run is made aside, since the folder may be under what is about to be covered.
run=$folder/run
mount -t tmpfs -o mode=755 tmpfs "$run"
mkdir -p "$run/sandbox/private/machine" "$run/sshd" "$run/munge" "$run/mysqld" "$run/lock"
chmod 700 "$run/sandbox/private"
mount --make-unbindable "$run"
mount --rbind / "$run/sandbox/private/machine"
mount --make-private "$run"
mount --no-mtab --move "$run" /run
machine=/run/sandbox/private/machine
folder=$machine$folder

for place in /etc /usr/local; do
  layer=/run/sandbox/private/layers$place
  mkdir -p "$layer/upper" "$layer/work"
  mount -t overlay -o "lowerdir=$place,upperdir=$layer/upper,workdir=$layer/work" overlay $place
  cp -r --preserve=mode --remove-destination "$folder/files$place/." $place
done
ln -sf /usr/bin/python3 /usr/local/bin/python
mkdir -p /etc/slurm /run/sandbox/cards
mount --bind "$folder/conf" /etc/slurm
mount --bind "$folder/cards" /run/sandbox/cards
mount --bind "$folder/srv" /srv
mount --bind "$folder/lib" /var/lib
mount -t tmpfs -o mode=755 tmpfs /var/log

# Real cards stay hidden. The stand-ins' major number is one that no driver takes.
mount -t tmpfs -o mode=755 tmpfs /dev
for name in null zero full random urandom tty fd stdin stdout stderr; do
  cp -a "$machine/dev/$name" /dev
done
mkdir /dev/pts /dev/shm
chmod 1777 /dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts
ln -s pts/ptmx /dev/ptmx
for minor in 0 1 2 3; do mknod -m 666 /dev/nvidia$minor c 120 $minor; done

mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
for cgroup; do
  controller=$(echo "$cgroup" | cut -d/ -f1-5)
  mkdir "$controller"
  mount --bind "$machine$cgroup" "$controller"
done

for node in n1 n2 n3; do
  touch /run/sandbox/$node
  unshare --uts=/run/sandbox/$node hostname $node
done

mkdir -p /srv/home /var/lib/slurm/slurmctld /var/lib/mysql /var/lib/munge /var/lib/ssh
chown slurm: /var/lib/slurm/slurmctld /etc/slurm/slurmdbd.conf
chown mysql: /var/lib/mysql /run/mysqld
rm -f /etc/munge/munge.key
mungekey --create
chown -R munge: /etc/munge /var/lib/munge /run/munge
[ -e /var/lib/ssh/host_key ] || ssh-keygen -q -t ed25519 -N '' -C sandbox -f /var/lib/ssh/host_key
