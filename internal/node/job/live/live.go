// Package live owns what a job's leader has heard from each worker and told it, outside the log: the worker's latest
// figures (figures.go), and whether it has the split orders in force (orders.go).
//
// Taking figures in costs no more than keeping the message. They are added up only when somebody asks.
package live

// Board is the state for one job. The zero value is empty.
type Board struct {
	Figures Figures
	Orders  Orders
}
