import java.util.HexFormat;

import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/** Prints the records that Spark finds in offset ranges of the topic "orders", and in its export. */
public class Ranges {
    public static void main(String[] args) {
        SparkSession spark = SparkSession.builder().master("local[4]")
            .config("spark.ui.enabled", false).config("spark.log.level", "WARN")
            .config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.sql.warehouse.dir", System.getProperty("java.io.tmpdir"))
            .getOrCreate();
        Dataset<Row> ranges = spark.read().format("kafka")
            .option("kafka.bootstrap.servers", args[0]).option("subscribe", "orders")
            .option("startingOffsets", args[1]).option("endingOffsets", args[2])
            .option("kafka.isolation.level", "read_committed")
            .option("includeHeaders", true).option("minPartitions", 12)
            .load();
        System.out.println("tasks: " + ranges.rdd().getNumPartitions());
        print("kafka", ranges);
        print("parquet", spark.read().parquet(args[3]));
        spark.stop();
    }

    static void print(String source, Dataset<Row> records) {
        Dataset<Row> columns = records.selectExpr("partition", "offset", "unix_millis(timestamp)", "key", "value",
            "transform(headers, h -> struct(cast(h.key AS binary), h.value))");
        for (Row row : columns.collectAsList()) {
            StringBuilder line = new StringBuilder(source + ": " + row.get(0) + " " + row.get(1) + " " + row.get(2));
            line.append(" " + show(row.get(3)) + " " + show(row.get(4)));
            if (!row.isNullAt(5)) {
                for (Row header : row.<Row>getList(5)) {
                    line.append(" " + show(header.get(0)) + "=" + show(header.get(1)));
                }
            }
            System.out.println(line);
        }
    }

    static String show(Object data) {
        return data == null ? "null" : "x" + HexFormat.of().formatHex((byte[]) data);
    }
}
