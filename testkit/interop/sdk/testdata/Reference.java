import java.util.HexFormat;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.ArrayList;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

/** Prints what Java's client does: its serializers' bytes, and then the partition of each key that it sends. */
public class Reference {
    static <T> void print(Serializer<T> serializer, T value) {
        System.out.println("x" + HexFormat.of().formatHex(serializer.serialize("t", value)));
    }

    public static void main(String[] args) throws Exception {
        for (long n : new long[] {0, 1, -1, 0x0102030405060708L, Long.MIN_VALUE}) {
            print(new ShortSerializer(), (short) n);
            print(new IntegerSerializer(), (int) n);
            print(new LongSerializer(), n);
        }
        for (double d : new double[] {-0.0, 0.1, 1e-40, Double.NEGATIVE_INFINITY, Double.NaN}) {
            print(new FloatSerializer(), (float) d);
            print(new DoubleSerializer(), d);
        }
        String wide = "a\u00e9\u20ac\ud83d\ude00";
        String[][] texts = {{"UTF-8", wide}, {"UTF-16", wide}, {"UTF-16BE", wide}, {"UTF-16LE", wide}, {"ISO-8859-1", "a\u00e9"}, {"US-ASCII", "a"}};
        for (String[] text : texts) {
            var serializer = new StringSerializer();
            serializer.configure(Map.of("serializer.encoding", text[0]), false);
            print(serializer, text[1]);
            print(serializer, "");
        }
        var sent = new ArrayList<Future<RecordMetadata>>();
        try (var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", args[0]), new StringSerializer(), new StringSerializer())) {
            for (int i = 0; i < Integer.parseInt(args[2]); i++) {
                sent.add(producer.send(new ProducerRecord<>(args[1], i + "\u00e9".repeat(i % 7), "")));
            }
        }
        var partitions = new StringBuilder();
        for (var result : sent) {
            partitions.append(result.get().partition()).append('\n');
        }
        System.out.print(partitions);
    }
}
