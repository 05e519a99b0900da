import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;

/** Usage: URL KEY SIZED_BODY CHUNKED_BODY. Posts both, and prints each reply and then a NUL. */
public class Post {
    public static void main(String[] args) throws Exception {
        var client = HttpClient.newHttpClient();
        var request = HttpRequest.newBuilder(URI.create(args[0]))
                .header("Authorization", "Bearer " + args[1])
                .header("Content-Type", "application/json");
        var sized = BodyPublishers.ofString(args[2]);
        var chunked = BodyPublishers.fromPublisher(BodyPublishers.ofString(args[3]));
        for (var body : java.util.List.of(sized, chunked)) {
            var reply = client.send(request.POST(body).build(), BodyHandlers.ofByteArray());
            System.out.write(reply.body());
            System.out.write(0);
        }
        System.out.flush();
    }
}
