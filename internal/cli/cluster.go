package cli

import "github.com/spf13/cobra"

func newCluster() *cobra.Command {
	return group("cluster", "Form a cluster, change its members and see how it is doing")
}
