# shellcheck shell=bash disable=SC2034 # lib.sh uses serve_flags and addr
# A network for a drill, to be sourced after lib.sh. Needs Linux, root, iproute2 and nftables.
#
# Each node has a network namespace, the workers share a fourth, and a fifth holds the bridge and the
# client. The machine's own network is not touched.

[[ $(uname) == Linux ]] || die "this needs Linux, for its network namespaces"
((EUID == 0)) || die "this needs root, to make network namespaces; run it with sudo"
command -v ip >/dev/null || die "there is no ip command; install iproute2"
command -v nft >/dev/null || die "there is no nft command; install nftables"

net=192.0.2 port=7400
prefix=coordd-$$
made=()
serve_flags=--insecure

place() {
	local where=$1
	shift
	exec ip netns exec "$prefix-$where" "$@"
}

tear_down() {
	local name
	for name in "${made[@]}"; do ip netns delete "$name"; done
}

make_namespace() {
	ip netns add "$prefix-$1" || die "cannot make a network namespace; a container needs CAP_SYS_ADMIN and CAP_NET_ADMIN"
	made+=("$prefix-$1")
	ip -n "$prefix-$1" link set lo up
}

# make_host NAME NUMBER
make_host() {
	make_namespace "$1"
	ip -n "$prefix-client" link add "to-$1" type veth peer name eth0 netns "$prefix-$1"
	ip -n "$prefix-client" link set "to-$1" master hub up
	ip -n "$prefix-$1" address add "$net.$2/24" dev eth0
	ip -n "$prefix-$1" link set eth0 up
	filter "$1" 'add table ip cut; add chain ip cut in { type filter hook input priority 0; }' ||
		die "nftables does not work here; the kernel needs nf_tables"
}

filter() { (place "$1" nft "$2"); }

make_network() {
	local n
	make_namespace client
	ip -n "$prefix-client" link add hub type bridge
	ip -n "$prefix-client" address add "$net.254/24" dev hub
	ip -n "$prefix-client" link set hub up
	for n in 1 2 3; do
		make_host "n$n" "$n"
		addr[n]=$net.$n:$port
	done
	make_host workers 4
}
