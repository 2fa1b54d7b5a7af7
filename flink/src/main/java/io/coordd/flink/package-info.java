/**
 * Flink's high-availability services on coordd.
 *
 * <p>A Flink cluster is one of coordd's elections, and each JobManager process is a {@code Contender} in it. The
 * winner gets a {@code Grant}, whose token goes with every write. coordd refuses an old token, so a deposed JobManager
 * changes nothing, whatever its clock says. Job plans and completed checkpoints are files in Flink's storage, to which
 * small records in coordd point ({@code HandleStore}).
 *
 * <p>Start reading at {@code HaServices}. The wire protocol is api/proto/coordd/v1/election.proto, as Connect's JSON.
 * The package uses only the JDK and what Flink itself brings.
 */
package io.coordd.flink;
