package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
)

const (
	// networkVariable names the network to a bench that runs inside it.
	networkVariable = "BENCH_NETWORK"
	// The hosts are numbered from 0, and the hub comes after them.
	hosts = 3
	hub   = hosts
)

// network is the name of some network namespaces: a hub that holds a bridge, and hosts on that bridge. The machine's
// own network is not touched.
type network string

func (n network) namespace(host int) string { return fmt.Sprint(n, "-", host) }
func (n network) ip(host int) string        { return fmt.Sprint("192.0.2.", host+1) }

func (n network) addr(host, port int) string { return fmt.Sprint(n.ip(host), ":", port) }

// on returns a command that runs argv on a host.
func (n network) on(host int, argv ...string) []string {
	return append([]string{"ip", "netns", "exec", n.namespace(host)}, argv...)
}

func (n network) create(ctx context.Context) error {
	center := n.namespace(hub)
	steps := []string{
		"netns add " + center,
		"-n " + center + " link set lo up",
		"-n " + center + " link add name hub up type bridge",
		"-n " + center + " address add " + n.ip(hub) + "/24 dev hub",
	}
	for host := range hosts {
		name := n.namespace(host)
		steps = append(steps,
			"netns add "+name,
			fmt.Sprintf("-n %s link add to-%d up master hub type veth peer name eth0 netns %s", center, host, name),
			"-n "+name+" address add "+n.ip(host)+"/24 dev eth0",
			"-n "+name+" link set eth0 up",
			"-n "+name+" link set lo up")
	}
	for _, step := range steps {
		if err := runIP(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// remove deletes as much as create has made.
func (n network) remove() {
	for host := range hub + 1 {
		_ = runIP(context.Background(), "netns delete "+n.namespace(host))
	}
}

// unplug takes a host off the bridge. Its link stays up, so its packets are lost in silence, both ways.
func (n network) unplug(ctx context.Context, host int) error {
	return runIP(ctx, fmt.Sprintf("-n %s link set to-%d nomaster", n.namespace(hub), host))
}

func (n network) plug(ctx context.Context, host int) error {
	return runIP(ctx, fmt.Sprintf("-n %s link set to-%d master hub", n.namespace(hub), host))
}

func runIP(ctx context.Context, words string) error {
	if out, err := exec.CommandContext(ctx, "ip", strings.Fields(words)...).CombinedOutput(); err != nil {
		return fmt.Errorf("ip %s (it needs iproute2): %w: %s", words, err, out)
	}
	return nil
}
