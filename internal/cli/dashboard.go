package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/node/dashboard"
)

func newDashboard() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve the dashboard on this machine, for a cluster with TLS",
		Long: "Every node serves the dashboard at /, but under TLS only to a client with an admin certificate.\n" +
			"This command shows it to a browser that has none, and follows the leader. It passes on reads only.",
		Example: "  coordd dashboard --addr n1.example.com:7400 --tls-dir tls/ops",
		Args:    arguments(),
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:7480", "the loopback `HOST:PORT` for the browser")
	r := remoteFlags(cmd, endless)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !dashboard.IsLoopback(*listen) {
			return usagef("--listen %q is not a loopback address, and whoever reaches it could read every job's status",
				*listen)
		}
		return r.run(cmd, func(ctx context.Context, c *client.Client) error {
			listener, err := net.Listen("tcp", *listen)
			if err != nil {
				return fmt.Errorf("%w; give another --listen", err)
			}
			relay := dashboard.Relay(c.Cluster(), c.Jobs(), c.Elections())
			server := &http.Server{Handler: relay, ReadHeaderTimeout: 10 * time.Second}
			defer context.AfterFunc(ctx, func() { server.Close() })()
			url := "http://" + listener.Addr().String() + "/"
			if err := result(
				cmd,
				map[string]string{"url": url},
				func(p *page) { p.linef("The dashboard is at %s", url) },
			); err != nil {
				return errors.Join(err, listener.Close())
			}
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		})
	}
	return cmd
}
